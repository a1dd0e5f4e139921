"""The main job, from a request to a folder of pieces. Start at provide.py."""
