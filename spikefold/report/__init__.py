"""Self-contained HTML pages: a build's report, and a sweep's.

matplotlib and jinja2 are slow to import, so only a page that must be written anew brings them in.
"""

from spikefold.report.refresh import MOST_SAMPLES, refresh_report

__all__ = ["MOST_SAMPLES", "refresh_report"]
