"""The engine: a compiled loop that advances learners and an account, and its Python driver."""
