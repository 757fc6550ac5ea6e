"""Results as text, HTML and trace files."""
