"""One file for each format, or for a command's output. None lets text from the environment act as markup."""
