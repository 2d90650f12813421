"""A build's report, as one self-contained HTML page.

matplotlib and jinja2 are slow to import, so they are imported only when a page is written.
"""

from spikefold.report.layers import MOST_SAMPLES
from spikefold.report.refresh import refresh_report

__all__ = ["MOST_SAMPLES", "refresh_report"]
