"""The models of oracle/live_keras.py, as someone would write them in PyTorch. Layers are made out of their order."""

import torch
from torch import nn
from torch.nn import functional as F


class Chain(nn.Module):
    def __init__(self, eps=1e-3):
        super().__init__()
        self.last, self.hidden, self.wide = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(24, 6)
        layers = [nn.Conv2d(2, 4, 3), nn.ReLU(), nn.BatchNorm2d(4, eps=eps), nn.Conv2d(4, 4, 1)]
        self.features = nn.Sequential(*layers, nn.Conv2d(4, 4, 2, groups=4), nn.Conv2d(4, 4, 1))

    def flatten(self, x):
        return x.view(x.size(0), -1)

    def forward(self, x):
        assert x.dim() == 4
        x = self.flatten(self.features(x.permute(0, 3, 1, 2)).contiguous())
        return self.last(torch.tanh(self.hidden(self.wide(x).tanh())))


class ChannelsLastChain(Chain):
    def flatten(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


class PaddingChain(Chain):
    def flatten(self, x):
        lacking = max(3 - x.shape[2], 0)
        return (F.pad(x, (0, 0, 0, lacking)) if lacking > 0 else x).flatten(1)


class BareLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix, self.shift = nn.Parameter(torch.zeros(6, 24)), nn.Parameter(torch.zeros(6))

    def forward(self, x):
        return F.linear(x, self.matrix, self.shift)


class BareChain(Chain):
    def __init__(self):
        super().__init__()
        self.wide = BareLinear()


class BranchingChain(Chain):
    def flatten(self, x):
        return x.flatten(1) if x.sum() > 0 else x.permute(0, 2, 3, 1).flatten(1)


class RolledChain(Chain):
    def flatten(self, x):
        return torch.einsum("bchw->bwch", x).flatten(1)


class Plain(nn.Sequential):
    def __init__(self):
        layers = [nn.Conv2d(3, 3, 2), nn.ReLU(), nn.Conv2d(3, 6, 2, groups=3), nn.ConvTranspose2d(6, 6, 2)]
        super().__init__(*layers, nn.Dropout(), nn.Flatten(), nn.Linear(72, 6), nn.Tanh(), nn.Linear(6, 6))

    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, num_layers=2, bidirectional=True, batch_first=True)
        self.gru, self.rnn, self.fc = nn.GRU(4, 4, batch_first=True), nn.RNN(4, 4, batch_first=True), nn.Linear(4, 4)

    def forward(self, x):
        x, _ = self.lstm(x)
        return self.fc(self.rnn(self.gru(x)[0])[0][:, -1])


class RowByRow(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.LSTMCell(28, 128), nn.Linear(128, 10)

    def forward(self, x):
        state = None
        for row in range(28):
            state = self.cell(x.view(-1, 28, 28)[:, row], state)
        return self.out(state[0])


class Transformer(nn.Module):
    def __init__(self, heads=2):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, heads, 4, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), nn.Linear(4, 4)

    def forward(self, x):
        return self.head(self.encoder(x))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Parameter(torch.zeros(4, 4)), nn.Parameter(torch.zeros(4, 4))

    def forward(self, x):
        return F.linear(x, self.up) * (x @ self.down)


class Subclassed(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.decode, self.encode = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.blocks, self.gate = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)]), Gate()

    def forward(self, x):
        x = self.encode(x).tanh()
        for block in self.blocks:
            x = block(x).tanh()
        return self.out(self.decode(self.gate(x)).tanh())


class Columns(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.gru = nn.Conv2d(2, 3, 2), nn.Conv2d(2, 2, 2), nn.GRU(15, 4, batch_first=True)

    def forward(self, x):
        x = x.permute(0, 3, 1, 2)
        x = torch.cat([self.left(x), self.right(x)], dim=1).permute(0, 3, 1, 2)
        return self.gru(x.reshape(x.size(0), x.size(1), -1))[0][:, -1]


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.up = nn.Linear(5, 24), nn.BatchNorm1d(24), nn.ConvTranspose2d(4, 4, 2, stride=2)

    def forward(self, x):
        return self.up(F.relu(self.norm(self.fc(x))).view(-1, 4, 2, 3)).permute(0, 2, 3, 1)
