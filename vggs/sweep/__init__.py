"""Many runs at once: scenes x settings x seeds, scored and tabulated."""
