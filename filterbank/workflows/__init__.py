"""What the commands that do not train do, as functions of plain arguments. Each returns its closing words."""
