"""What `MostProbable` does where a head is text."""
