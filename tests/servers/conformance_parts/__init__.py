"""The handlers of conformance_fixture.py. The suite dictates their names and result shapes."""
