"""Reads the config file and the manifests, and places every fault at its file and line."""
