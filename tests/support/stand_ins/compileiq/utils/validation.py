class Score:
    def __init__(self, *, score, param_id, num_objectives):
        assert num_objectives == 1 and (score == "*" or isinstance(score, float))
        self.score, self.param_id, self.failed = score, param_id, score == "*"
