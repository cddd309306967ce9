"""What the tasks that label time share: events, their decoder, and the files that are written as they are found."""
