"""What a model said about one head. There is one class for each kind of scores."""
