"""The rules that users can select, tune and add: checks, patterns and advisories."""
