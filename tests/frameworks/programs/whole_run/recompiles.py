"""Each step has a new batch size, for which the model is compiled again."""

import torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
compiled = torch.compile(lambda inputs: model(inputs).sum(), backend="eager", dynamic=False)
for batch_size in range(2, 6):
    compiled(torch.ones(batch_size, 4)).backward()
    optimizer.step()
