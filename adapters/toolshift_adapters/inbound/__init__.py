"""The providers' APIs from the server's side: reading a caller's request, and answering in the caller's form."""
