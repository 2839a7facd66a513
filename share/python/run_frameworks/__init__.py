"""What `run.framework` and `run_client.loop` are made of. docs/frameworks.md describes both.

`run` puts this package on PYTHONPATH beside run_client. Importing it imports no framework.
"""
