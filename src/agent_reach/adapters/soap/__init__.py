"""SOAP backends, whose tools come from a WSDL."""
