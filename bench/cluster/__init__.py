"""Workers and servers on many hosts. MPI starts them; payloads move over our transports."""
