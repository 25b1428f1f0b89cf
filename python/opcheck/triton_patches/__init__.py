"""Patches that make Triton's interpreter compute as a GPU does. interpreter.py applies them."""
