"""The plots of a campaign, as HTML and SVG, for the report and for a notebook."""
