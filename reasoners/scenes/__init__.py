"""How `MostProbable` answers whole scenes, when rules reach across their rows."""
