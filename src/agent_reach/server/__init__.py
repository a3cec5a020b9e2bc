"""The HTTP and stdio interfaces. They only translate to and from the call path."""
