"""Volumes in NIfTI, NRRD and MetaImage files and in Allen grid zips."""
