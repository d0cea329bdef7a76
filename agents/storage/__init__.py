"""File formats, resumable folders, and migrations from earlier releases.

Start with `folder.py`, the folder in which long work is saved as it goes. `archive.py` and
`json_files.py` are the two file formats. `paths.py` decides what an output may replace, and
`resuming.py` when saved work may be reused. `migrations.py` knows the formats of earlier releases.
"""
