"""Reads a folder of runs, as experiment trackers leave it. Nothing is unpickled.

`folders` finds the runs. Each other module fills in a `Run` from one format's files.
"""
