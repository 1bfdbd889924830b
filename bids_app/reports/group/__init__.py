"""The report of a group analysis, and the QC page of its scans."""
