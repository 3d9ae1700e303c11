"""Self-contained HTML pages: the layout, charts and thumbnails that every report shares."""
