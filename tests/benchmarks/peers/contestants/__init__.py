"""One module for each library, with the best ways that it documents to change tools in a running loop."""
