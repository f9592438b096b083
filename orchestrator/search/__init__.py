"""Search policy: spaces, the Optuna study, the planner and the budget. No Ray."""
