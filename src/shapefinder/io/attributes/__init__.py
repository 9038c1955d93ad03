"""Specimen attributes, such as population or sex, from tables and from file and directory names."""
