"""What else differs between the conditions' tokens?"""
