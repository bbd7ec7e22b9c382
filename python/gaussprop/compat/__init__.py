"""Drop-in replacements for MATLAB routines, with their argument and axis order."""
