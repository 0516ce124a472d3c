from safety.fake_cuda import fake, fake_library  # noqa: F401
