"""What the gateway shares among all APIs, to read a client's request and to answer in the client's form.

Nothing here imports the folder of an API. Each API's own part is found through its `ApiSpec`.
"""
