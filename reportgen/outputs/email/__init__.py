"""A report as an email: `content` chooses, `message` writes, `smtp` sends. docs/email.md describes it."""
