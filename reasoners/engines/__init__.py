"""The engines behind `MostProbable`. Each ranks the valid labellings of one component."""
