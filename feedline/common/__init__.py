"""What every layer uses: settings, argument checks and errors."""
