"""Model and column graphs, their pictures, and the catalog."""
