"""The only owner of a workspace's paths and of what is stored under them."""
