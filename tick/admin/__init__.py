"""What an operator can ask and do. The CLI, the API and the backoffice all call these."""
