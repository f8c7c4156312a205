"""The ask-evaluate-tell loop, its journal, and the places where evaluations run."""
