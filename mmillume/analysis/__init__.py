"""Looking at trained models: pictures, feature statistics, rankings and reports."""
