"""The report on an audit: as terminal text, as JSON, and as one self-contained HTML file."""
