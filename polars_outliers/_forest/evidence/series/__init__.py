"""The context of a cell in time, which the evidence on numbers draws on."""
