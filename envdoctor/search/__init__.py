"""`fix --trial`: finds a repair by trying changes in a scratch copy of the environment."""
