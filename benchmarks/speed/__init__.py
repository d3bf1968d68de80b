"""Each of cloudrl's speeds beside its baseline, in one run: `make bench`. Linux only."""
