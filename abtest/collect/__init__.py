"""Hold a load against one server and turn replies into trials."""
