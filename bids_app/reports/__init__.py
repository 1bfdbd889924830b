"""Tables and maps to figures and HTML."""
