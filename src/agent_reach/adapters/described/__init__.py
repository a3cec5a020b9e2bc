"""What OpenAPI and SOAP have in common: tools that come from a document, in a file or at a URL."""
