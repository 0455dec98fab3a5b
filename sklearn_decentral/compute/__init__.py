"""Threads, SIMD, the kernel cache, small linear algebra and the memory guard."""
