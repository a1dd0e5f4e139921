"""What any program needs: files, threads, programs, HTTP, errors and messages."""
