"""Finds a stack on AWS, and deploys one."""
