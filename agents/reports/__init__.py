"""What the reports are made of: tables, figures and pages."""
