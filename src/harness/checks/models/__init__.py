"""Checking one model on one backend. `check.py` takes six steps, each giving the next a record:

1. `trace/`: the reference runs the model, which gives a `ModelCase`.
2. `preflight.py`: the backend says whether it can run it, in a `Preflight`.
3. `runs/`: the backend loads and runs it, warm and cold, which gives `ModelRuns`.
4. `nodes/`: each node is judged alone, in a `NodeReport`.
5. `outputs/`: the outputs of the whole runs are judged, which gives `Evidence`.
6. `rows.py`: that becomes a `Result`.
"""
